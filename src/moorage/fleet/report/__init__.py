"""The fleet's answers as text and as the page."""
