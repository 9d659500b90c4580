"""What is left of two common screens inside a browser, in pixels."""

LAPTOP = {"width": 1366, "height": 657}
PHONE = {"width": 390, "height": 664}
