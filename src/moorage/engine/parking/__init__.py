"""Units that fit nowhere, filed by what they lack and where."""
