"""programs/lines.plumb, by hand. Like jq, it does not check the types of its input."""

import json
import sys


def main() -> None:
    decode = json.JSONDecoder().decode
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    write = sys.stdout.write
    for line in sys.stdin:
        event = decode(line)
        if event["ok"] and (over := event["ms"] - 250) > 0:
            write(encode({"id": event["id"], "service": event["service"], "over": over}) + "\n")


main()
