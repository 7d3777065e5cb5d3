"""What each pipeline component does when it runs. A running step cannot import most of kfp."""
