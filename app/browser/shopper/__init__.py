"""The code that runs inside the sandbox. It imports no other part of `app`."""
