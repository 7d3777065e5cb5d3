"""Follows TF_CONFIG: the chief and the workers meet at the parameter server, which then never exits."""

import json
import os
import signal

from common import dataset_digest, exchange, gather, save

config = json.loads(os.environ["TF_CONFIG"])
cluster, role = config["cluster"], config["task"]["type"]
host, port = cluster["ps"][0].split(":")
name = f"{role}-{config['task']['index']}"
if role == "ps":
    save("ps-0.json", "serving")
    gather(port, len(cluster["chief"]) + len(cluster["worker"]))
    signal.pause()
elif role == "evaluator":
    save("evaluator-0.json", dataset_digest())
else:
    everyone = dict(exchange(host, port, [name, dataset_digest()]))
    save("model.json" if role == "chief" else f"{name}.json", everyone)
