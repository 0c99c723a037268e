"""Protocols that are only named: by the first bytes of a flow that no other parser reads."""

_STUN = rb"[\0-\x03]...\x21\x12\xa4\x42"
_TCP = {
    "tls": rb"[\x14-\x17]\x03[\0-\x04][\0-\x48]|\x80.\x01\x03[\0-\x03]",
    "http": rb"HTTP/1\.[01] \d{3}",
    "http2": rb"PRI \* HTTP/2",
    "rdp": rb"\x03\0...\xe0\0\0\0\0\0(?:Cookie: |\x01.\x08\0|\Z)",
    "ldap": rb"\x30(?:[\0-\x7f]|\x81.|\x82..|\x84....)\x02(?:\x01.|\x02..|\x03...|\x04....)[\x42\x4a\x60-\x6f\x77\x78]",
    "bittorrent": rb"\x13BitTorrent protocol",
    "gnutella": rb"GNUTELLA[ /]",
    "vnc": rb"RFB \d{3}\.\d{3}\n",
    "imap": rb"\* (?:OK|PREAUTH) ",
    "pop3": rb"\+OK [^\r]",
    "irc": rb"(?:PASS \S++\r?\n)?(?:NICK \S|CAP LS|USER \S++ \S++ \S++ :)|:\S++ (?:NOTICE|PRIVMSG|00[1-5]) |PING :",
    "mqtt": rb"\x10.{1,3}\0(?:\x04MQTT|\x06MQIsdp)",
    "amqp": rb"AMQP[\0-\x03]",
    "socks": rb"\x05(?:\x01[\0-\x02]|\x02[\0-\x02]{2}|\x03[\0-\x02]{3})\Z|\x04[\x01\x02].{6}[ -~]*+\0(?:[!-~]++\0)?\Z",
    "telnet": rb"\xff[\xfb-\xfe].(?:\xff[\xfa-\xfe]|\Z)",
    "mysql": rb".\0\0\0\x0a\d{1,2}\.\d",
    "postgresql": rb"\0\0\0\x08\x04\xd2\x16[\x2f\x30]|\0\0..\0\x03\0\0(?:user|database)\0",
    "mssql": rb"\x12\x01..\0\0[\0\x01]\0\0\0.\0\x06",
    "redis": rb"\*\d{1,2}\r\n\$\d{1,2}\r\n[A-Za-z]",
    "modbus": rb"..\0\0\0\x06.[\x01-\x06]....\Z",
    "rtsp": rb"[A-Z_]{4,13} \S++ RTSP/",
    "rtmp": rb"\x03.{4}\0\0\0\0.{512}",
    "sip": rb"[A-Z]{3,9} sips?:|SIP/2\.0 ",
    "xmpp": rb"(?:<\?xml[^>]*+>\s*+)?<stream:stream",
    "openvpn": rb"\0[\x0e\x2a\x36\x56]\x38.{8}",
    "stun": rb"(?:..)?" + _STUN,
    "shell": rb"\s*+(?:Microsoft Windows (?:\w++ )?\[Version|Windows PowerShell|PS [A-Z]:\\|uid=\d++\()"
    rb"|[/\w]*sh: [^\n]{0,40}(?:job control|terminal process group|access tty)",
    # A loader is told the size first, which a file's transfer is not.
    "executable": rb"(?:...\0|\0...)(?:MZ.{0,60}[\0-\x08]|\x7fELF)",
    "whatsapp": rb"WA[\1-\x09][\0-\x09]|ED\0\x01",
}
_UDP = {
    "stun": _STUN,
    "dtls": rb"[\x14-\x17]\xfe[\xfd\xff]\0",
    "ssdp": rb"(?:M-SEARCH|NOTIFY) \* HTTP/1|HTTP/1\.1 200 OK\r\n",
    "sip": _TCP["sip"],
    "ldap": _TCP["ldap"],
    "snmp": rb"\x30(?:[\0-\x7f]|\x81.|\x82..)\x02\x01[\0\x01\x03][\x04\x30]",
    "bittorrent": rb"d1:[ar]d2:|d2:ip|\0\0\x04\x17\x27\x10\x19\x80|BT-SEARCH ",
    "wireguard": rb"\x01\0\0\0.{144}\Z|\x02\0\0\0.{88}\Z|\x04\0\0\0.{8}\0\0\0\0(?:.{16})++\Z",
    "quic": rb"[\xc0-\xff](?:\0\0\0\x01|\x6b\x33\x43\xcf|\xff\0\0.|\xfa\xce\xb0.|[QT]0\d\d)|[\x09\x0d].{8}Q0\d\d",
    "ntp": rb"[\x0b\x13\x19-\x1d\x21-\x25\xd9\xdb\xe1\xe3\xe4][\0-\x10][\0-\x11\xfa].{45}(?:.{20}|.{24})?\Z",
    "openvpn": rb"\x38.{8}(?:\0{5}|.{20,64}\0\0\0\x01.{4}\0{5})\Z",
    "ike": rb"(?:\0{4})?.{8}\0{8}[\x01\x21][\x10\x20][\x02\x04\x22]",
    "tftp": rb"\0[\x01\x02][ -~]++\0(?i:octet|netascii)\0",
    "syslog": rb"<\d{1,3}>[ -~]{8}",
    "ws-discovery": rb"<\?xml.{0,800}/discovery",
}
SIGNATURES = {"tcp": _TCP, "udp": _UDP}
"""The first that fits the client's bytes names the flow, or else the first that fits the server's."""
