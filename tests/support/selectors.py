"""What upstream's library made of our selectors on one device.

In the recording `A` and `C` stand for the attributes and the capacities of the device's driver. A verdict is true or
false, the text of an error, or why the expression is refused.
"""

import json
import re
from pathlib import Path

_RECORDING = json.loads((Path(__file__).parents[1] / "devices/recordings/selectors.json").read_text())
DRIVER, DEVICE, VERDICTS = (_RECORDING[key] for key in ("driver", "device", "verdicts"))


def in_full(short):
    return re.sub(r"\bC\b", f"device.capacity['{DRIVER}']", re.sub(r"\bA\b", f"device.attributes['{DRIVER}']", short))
