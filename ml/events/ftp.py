"""FTP's control connection (RFC 959): commands with their replies. A password is never kept."""

import re
from typing import Any

from ml.events.command_reply import CommandParser
from ml.events.parser import Event, text
from ml.events.table import FAILURE, SUCCESS

FILE_COMMANDS = ("RETR", "STOR", "STOU", "APPE", "DELE", "RNFR", "RNTO", "SIZE", "MDTM", "CWD", "MKD", "RMD")
_OTHER_COMMANDS = """USER PASS ACCT AUTH PBSZ PROT FEAT SYST OPTS CLNT HOST HELP NOOP QUIT REIN PWD XPWD CDUP TYPE MODE
    STRU PORT EPRT PASV EPSV LIST NLST MLSD MLST STAT REST ABOR ALLO SITE"""
_OPENING = re.compile(rb"(?i:USER \S*+\r?\n|AUTH (?:TLS|SSL)|FEAT\r|SYST\r|OPTS |CLNT |HOST )").match
_LATER = re.compile(rb"(?:PASV|EPSV|X?PWD|TYPE [AI]|PORT \d+,[\d,]+|(?:STOR|RETR|CWD|PASS) [^\r\n]+)\r\n").match
_REPLY = re.compile(rb"[1-5]\d\d[- ]")


class FtpParser(CommandParser):
    opening = _REPLY.pattern
    kind = "ftp"
    commands = frozenset([*FILE_COMMANDS, *_OTHER_COMMANDS.split()])

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return bool(_REPLY.match(server) and (_OPENING(client) or _LATER(client)))

    def command(self, name: str, argument: bytes) -> dict[str, Any]:
        if name == "USER":
            self.account = text(argument)
        return {"resource": text(argument)} if name in FILE_COMMANDS else {}

    def reply(self, event: Event, code: int) -> bool:
        command = event.get("operation")
        if command == "PASS" and (code < 300 or code in (430, 530)):
            event["outcome"] = SUCCESS if code < 300 else FAILURE
        elif command == "AUTH" and code == 234:
            self.flow.hand_over()
        return code >= 200
