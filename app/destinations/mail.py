"""Sends the mail that Apprise composes, over a checked connection."""

import smtplib
import socket
import ssl
from contextlib import closing, suppress
from typing import Any

from apprise import NotifyFormat

from app.destinations import addresses, answers
from app.destinations.messages import Message, MessageRefused, SenderRefused, Undelivered


class _CheckedSmtp(smtplib.SMTP):
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        super().__init__(host, port, local_hostname=socket.gethostname())

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        return addresses.connect(host, port, self._tls)


def send(plugin: Any, message: Message, authority: str) -> None:
    """One mail goes to all recipients, so that one who is refused does not make the others get it again."""
    sender, to = plugin.from_addr[1], [address for _, address in plugin.targets]
    mail = next(
        plugin.prepare_emails(
            subject=message.title,
            body=message.text,
            from_addr=plugin.from_addr,
            to=plugin.targets[:1],
            cc=plugin.cc | set(to[1:]),
            bcc=plugin.bcc,
            reply_to=plugin.reply_to,
            smtp_host=plugin.smtp_host,
            notify_format=NotifyFormat.TEXT,
            headers={"Auto-Submitted": "auto-generated"},
        )
    )
    tls, mode = addresses.trusting(authority), plugin.secure_mode
    try:
        with closing(_CheckedSmtp(plugin.smtp_host.strip("[]"), plugin.port, tls if mode == "ssl" else None)) as server:
            if mode == "starttls":
                server.starttls(context=tls)
            if plugin.user and plugin.password:
                server.login(plugin.user, plugin.password)
            refused = server.sendmail(sender, mail.to_addrs, mail.body)
            with suppress(OSError):
                server.quit()
    except smtplib.SMTPRecipientsRefused as error:
        raise _failure(SenderRefused, *min(error.recipients.values()), plugin) from None
    except smtplib.SMTPResponseException as error:
        refusal = MessageRefused if isinstance(error, smtplib.SMTPDataError) else SenderRefused
        raise _failure(refusal, error.smtp_code, error.smtp_error, plugin) from None
    except smtplib.SMTPException as error:
        raise Undelivered(
            f"The mail did not go{answers.quoted(str(error).encode(), [plugin.password or ''])}."
        ) from None
    except UnicodeError:
        raise SenderRefused("The mail server's name, the user and the password must be in ASCII.") from None
    if refused:
        failure = _failure(MessageRefused, *max(refused.values()), plugin)
        raise MessageRefused(f"It reached all but {', '.join(refused)}. {failure}")


def _failure(refusal: type[Undelivered], code: int, words: bytes | str, plugin: Any) -> Undelivered:
    """In SMTP, codes from 500 are final and those from 400 ask for another try."""
    quote = answers.quoted(words.encode() if isinstance(words, str) else words, [plugin.password or ""])
    return (refusal if code >= 500 else Undelivered)(f"The mail server answered {code}{quote}.")
