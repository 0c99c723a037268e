"""Events from the logs that Zeek and Suricata write beside their flow records."""
