"""What a port usually carries. These lists lower or raise the bar; every behaviour works on other ports too."""

import numpy as np

WEB = (80, 81, 443, 3000, 3128, 5000, 8000, 8008, 8080, 8081, 8088, 8443, 8888, 9000, 9200, 9443)
SHELLS = (21, 22, 23, 512, 513, 514, 990, 2121, 2222, 2323, 3389, 5900, 5901, 8291)
"""Services that people sign in to."""
BACK_ENDS = (1433, 1521, 3268, 3306, 5432, 5672, 6379, 11211, 27017)
"""Services that programs connect to all day."""
DNS, NTP, KERBEROS, PORTMAPPER = 53, 123, 88, 111


def may_be_web(ports: np.ndarray) -> np.ndarray:
    return _MAY_BE_WEB[ports]


# The last entry serves the port -1, which stands for none.
_MAY_BE_WEB = np.arange(65537) >= 1024
_MAY_BE_WEB[[*SHELLS, *BACK_ENDS, -1]] = False
_MAY_BE_WEB[list(WEB)] = True
