"""Events: what was said in a flow, read alike from packets, Zeek logs and Suricata EVE. `table` defines them."""
