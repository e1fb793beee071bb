"""The store in Redis: one server, a Cluster, or a master under Sentinel."""
