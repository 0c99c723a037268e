"""What a port usually carries. These lists lower or raise the bar; every behaviour works on other ports too."""

import numpy as np

WEB = (80, 81, 443, 3000, 3128, 5000, 8000, 8008, 8080, 8081, 8088, 8443, 8888, 9000, 9200, 9443)
SHELLS = (21, 22, 23, 512, 513, 514, 990, 2121, 2222, 2323, 3389, 5900, 5901, 8291)
"""Services that people sign in to."""
BACK_ENDS = (1433, 1521, 3268, 3306, 5432, 5672, 6379, 11211, 27017)
"""Services that programs connect to all day."""
PROXIES = (1080, 3128, 8118)
INFRASTRUCTURE = (88, 111, 135, 137, 138, 139, 161, 389, 445, 464, 514, 631, 636, 2049, 5985, 9100, *BACK_ENDS)
"""What hosts poll inside a site by design."""
COMMON: tuple[int, ...] = (
    21,
    22,
    25,
    43,
    53,
    80,
    110,
    123,
    143,
    443,
    465,
    500,
    587,
    853,
    993,
    995,
    1194,
    1883,
    1935,
    3478,
    3479,
    3480,
)
COMMON += (3481, 3544, 4500, 5060, 5061, 5222, 5223, 5228, 5349, 5671, 5938, 8080, 8443, 8883, 19302, 41641, 51820)
"""What ordinary programs use on the internet."""
DNS, NTP, KERBEROS, PORTMAPPER = 53, 123, 88, 111


def may_be_web(ports: np.ndarray) -> np.ndarray:
    return _MAY_BE_WEB[ports]


# The last entry serves the port -1, which stands for none.
_MAY_BE_WEB = np.arange(65537) >= 1024
_MAY_BE_WEB[[*SHELLS, *BACK_ENDS, -1]] = False
_MAY_BE_WEB[list(WEB)] = True
