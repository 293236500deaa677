"""A thread over AG-UI, the protocol of chat front ends."""
