"""What ships inside the wheel: the units, the demo's config and its machine."""

import os

FOLDER = os.path.dirname(__file__)
DEMO_CONFIG = os.path.join(FOLDER, "demo.yaml")
