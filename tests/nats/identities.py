"""Certificates and NATS JWTs, made for one test."""

import base64
import ipaddress
import json
import os
from datetime import UTC, datetime, timedelta

import nkeys
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Certificate:
    """For 127.0.0.1, in `cert` and `key`. With no issuer it is an authority."""

    def __init__(self, folder, name, issuer=None, password=None):
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.private = ec.generate_private_key(ec.SECP256R1())
        signer, now, day = issuer or self, datetime.now(UTC), timedelta(days=1)
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        signed = (
            x509.CertificateBuilder(
                signer.name, self.name, self.private.public_key(), 1, now - day, now + day
            )
            .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
            .sign(signer.private, hashes.SHA256())
        )
        lock = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        pem = serialization.Encoding.PEM
        self.cert, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        self.cert.write_bytes(signed.public_bytes(pem))
        self.key.write_bytes(self.private.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))


class Nkey:
    """An operator, an account or a user, with a JWT that `issuer` signed."""

    def __init__(self, kind, issuer=None, **claims):
        prefix = getattr(nkeys, f"PREFIX_BYTE_{kind.upper()}")
        self.seed = nkeys.encode_seed(os.urandom(32), prefix).decode()
        self.pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self.pair.public_key.decode()
        signer = issuer or self
        body = {"iss": signer.public, "sub": self.public, "nats": {"type": kind, "version": 2, **claims}}
        text = ".".join(
            _encode(json.dumps(each).encode()) for each in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        )
        self.jwt = f"{text}.{_encode(signer.pair.sign(text.encode()))}"

    def credentials(self):
        blocks = {"NATS USER JWT": self.jwt, "USER NKEY SEED": self.seed}
        return "".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in blocks.items()
        )


def _encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
