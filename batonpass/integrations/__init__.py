"""The outside world: mail, other services, and the mirrors that copy runs to them."""
