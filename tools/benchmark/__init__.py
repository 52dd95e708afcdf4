"""Time hil, its peers and the raw limits in one run. Run: python -m tools.benchmark"""
