"""From policies and members' room to shares, and from shares to each member's objects. Pure."""
