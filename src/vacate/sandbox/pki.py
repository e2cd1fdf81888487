"""The sandbox's own certificate authority, made with the `openssl` that comes with its programs."""

import secrets
import subprocess
from collections.abc import Sequence
from pathlib import Path

from vacate.errors import VacateError

_CURVE = ("-pkeyopt", "ec_paramgen_curve:P-256")


class Authority:
    def __init__(self, openssl: Path, folder: Path) -> None:
        self._openssl, self.folder = openssl, folder
        self.certificate, self.key = folder / "ca.crt", folder / "ca.key"

    def create(self) -> None:
        self.folder.mkdir(exist_ok=True)
        extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        self._certificate("ca", "/CN=vacate-sandbox", extensions)

    def signing_key(self, name: str) -> Path:
        path = self.folder / f"{name}.key"
        self._run("ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", str(path))
        return path

    def server(self, name: str, addresses: str = "IP:127.0.0.1,DNS:localhost,DNS:kubernetes") -> tuple[Path, Path]:
        """Issue a serving certificate; return its path and its key's."""
        return self._leaf(name, f"/CN={name}", f"subjectAltName={addresses}")

    def client(self, user: str, groups: Sequence[str] = ()) -> tuple[Path, Path]:
        subject = f"/CN={user}" + "".join(f"/O={group}" for group in groups)
        return self._leaf(f"client-{secrets.token_hex(4)}", subject, "extendedKeyUsage=clientAuth")

    def _leaf(self, name: str, subject: str, extension: str) -> tuple[Path, Path]:
        signer = ("-CA", str(self.certificate), "-CAkey", str(self.key))
        return self._certificate(name, subject, ["basicConstraints=CA:FALSE", extension], *signer)

    def _certificate(self, name: str, subject: str, extensions: list[str], *signer: str) -> tuple[Path, Path]:
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        self._run(
            *("req", "-x509", "-config", "/dev/null", "-newkey", "ec", *_CURVE, "-nodes", "-days", "365"),
            *("-subj", subject, "-keyout", str(key), "-out", str(certificate), *signer),
            *(word for extension in extensions for word in ("-addext", extension)),
        )
        return certificate, key

    def _run(self, *arguments: str) -> None:
        result = subprocess.run([self._openssl, *arguments], capture_output=True, text=True, check=False)
        if result.returncode:
            raise VacateError(f"openssl could not make the sandbox's keys: {result.stderr.strip()}")
