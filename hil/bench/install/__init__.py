"""Put a build on a bench's boards, boot it, and go back to the last good one if it does not boot."""
