"""The doors: command line, HTTP, embedded servers and the demo."""
