"""Cases: the incidents and leads of an inside host, and of the hosts that it reached."""
