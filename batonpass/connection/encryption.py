"""Encrypting what Temporal stores. Plain payloads, as the Temporal CLI sends them, are still read."""

import hmac
import os
from collections.abc import Sequence
from dataclasses import replace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec

from batonpass.errors import SetupError
from batonpass.settings import Settings

_ENCODING = b"binary/batonpass-aes-gcm"
_NONCE = 12


class _Codec(PayloadCodec):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def _derived(self, purpose: bytes) -> bytes:
        return hmac.digest(self._settings.signing_secret(), purpose, "sha256")

    def _cipher(self) -> AESGCM:
        return AESGCM(self._derived(b"temporal payloads"))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if not self._settings.encrypt:
            return list(payloads)
        sealed = (
            (nonce := os.urandom(_NONCE)) + self._cipher().encrypt(nonce, p.SerializeToString(), None) for p in payloads
        )
        metadata = {"encoding": _ENCODING, "encryption-key-id": self._derived(b"key id")[:4].hex().encode()}
        return [Payload(metadata=metadata, data=data) for data in sealed]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return [
                Payload.FromString(self._cipher().decrypt(p.data[:_NONCE], p.data[_NONCE:], None))
                if p.metadata.get("encoding") == _ENCODING
                else p
                for p in payloads
            ]
        except InvalidTag:
            raise SetupError("This run was encrypted under another BATONPASS_SECRET.") from None


def converter(settings: Settings) -> DataConverter:
    """With encryption off, it still reads what was encrypted before."""
    decrypting = replace(DataConverter.default, payload_codec=_Codec(settings))
    if settings.encrypt:
        return replace(decrypting, failure_converter_class=DefaultFailureConverterWithEncodedAttributes)
    return decrypting
