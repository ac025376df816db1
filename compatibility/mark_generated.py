"""Copies rustdoc JSON from standard input to output, with the types made from the protos marked non-exhaustive.

cargo-semver-checks then lets a generated message gain fields and a generated enum values, and nothing else.
"""

import json
import sys

crate = json.load(sys.stdin)
for item in crate["index"].values():
    is_type = "struct" in item["inner"] or "enum" in item["inner"]
    if is_type and item["span"] and item["span"]["filename"].endswith("/out/countersign.v1.rs"):
        item["attrs"].append("non_exhaustive")
print(json.dumps(crate))
