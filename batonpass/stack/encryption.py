"""Encrypting what Temporal stores.

Plain payloads, as the Temporal CLI sends them, are still read.
"""

import hmac
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    DefaultPayloadConverter,
    PayloadCodec,
)

from batonpass.errors import SetupError
from batonpass.settings import Settings

_ENCODING = b"binary/batonpass-aes-gcm"
_NONCE_BYTES = 12


class _Cipher:
    """AES-GCM for payloads. The secret is read on first use, so merely connecting creates none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def _derived(self, purpose: bytes) -> bytes:
        return hmac.digest(self._settings.signing_secret(), purpose, "sha256")

    @cached_property
    def _aes(self) -> AESGCM:
        return AESGCM(self._derived(b"temporal payloads"))

    @cached_property
    def _metadata(self) -> dict[str, bytes]:
        return {
            "encoding": _ENCODING,
            "encryption-key-id": self._derived(b"key id")[:4].hex().encode(),
        }

    def encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = self._aes.encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata=self._metadata, data=nonce + ciphertext)

    def decrypt(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != _ENCODING:
            return payload
        nonce, ciphertext = payload.data[:_NONCE_BYTES], payload.data[_NONCE_BYTES:]
        try:
            return Payload.FromString(self._aes.decrypt(nonce, ciphertext, None))
        except InvalidTag:
            raise SetupError("This run was encrypted under another BATONPASS_SECRET.") from None


class _Codec(PayloadCodec):
    def __init__(self, cipher: _Cipher) -> None:
        self._cipher = cipher

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._cipher.encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._cipher.decrypt(payload) for payload in payloads]


def converter(settings: Settings) -> DataConverter:
    """Temporal's data converter. With encryption off, it still reads what was encrypted before."""
    cipher = _Cipher(settings)
    if settings.encrypt:
        failures = DefaultFailureConverterWithEncodedAttributes
        return DataConverter(payload_codec=_Codec(cipher), failure_converter_class=failures)

    # Any codec, even one that changes nothing, makes the SDK walk each message: a quarter more CPU
    # for a worker.
    class Decrypting(DefaultPayloadConverter):
        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            decrypted = [cipher.decrypt(payload) for payload in payloads]
            return super().from_payloads(decrypted, type_hints)

    return DataConverter(payload_converter_class=Decrypting)
