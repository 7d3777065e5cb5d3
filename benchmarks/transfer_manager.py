"""google-cloud-storage's transfer manager as a command: `transfer_manager.py SOURCE DESTINATION`."""

import os
import sys
from pathlib import Path

from google.cloud import storage
from google.cloud.storage import transfer_manager

WORKERS = 16
# A few large objects go faster in slices, one after the other, than whole and side by side.
MOST_TO_SLICE = 4


def main(source: str, destination: str) -> None:
    downloads = source.startswith("gs://")
    remote, local = (source, destination) if downloads else (destination, source)
    bucket_name, _, folder = remote.removeprefix("gs://").partition("/")
    bucket, prefix = storage.Client(project="unused").bucket(bucket_name), f"{folder}/"
    if downloads:
        blobs = bucket.list_blobs(prefix=prefix, fields="items(name),nextPageToken")
        names = [blob.name.removeprefix(prefix) for blob in blobs]
    else:
        names = [str(path.relative_to(local)) for path in Path(local).rglob("*") if path.is_file()]

    if len(names) > MOST_TO_SLICE:
        many = (
            transfer_manager.download_many_to_path
            if downloads
            else transfer_manager.upload_many_from_filenames
        )
        many(bucket, names, local, prefix, max_workers=WORKERS, raise_exception=True)
        return
    for name in names:
        blob, path = bucket.blob(prefix + name), os.path.join(local, name)
        if downloads:
            transfer_manager.download_chunks_concurrently(blob, path, max_workers=WORKERS)
        else:
            transfer_manager.upload_chunks_concurrently(path, blob, max_workers=WORKERS)


if __name__ == "__main__":
    main(*sys.argv[1:])
