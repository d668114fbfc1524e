"""Devices, hosts, threads and number formats."""
