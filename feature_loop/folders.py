"""Where ralph's bundled files are, and where it keeps its own in the user's checkout."""

from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")

# From the root of the checkout.
OWN_PROMPTS = ".ralph/templates"
LOGS = ".ralph/logs"
LOOPS = ".ralph/loops"
