"""Run by gcloud's own Python: parses each command line on stdin, as gcloud would, and runs none of them."""

import json
import os
import sys


def stop_at_network(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(f"gcloud tried the network: {event} {arguments}", file=sys.stderr, flush=True)
        os._exit(3)  # an exception could be swallowed


def main(library):
    sys.addaudithook(stop_at_network)
    sys.path[:0] = [library, os.path.join(library, "third_party")]
    from googlecloudsdk import gcloud_main

    parser = gcloud_main.CreateCLI([]).top_element.ai.parser
    results = []
    for words in json.load(sys.stdin):
        try:
            results.append(parser.parse_args(words).GetSpecifiedArgs())
        except SystemExit:
            results.append(None)
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
