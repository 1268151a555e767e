"""A private certificate authority for one fleet, and its brokers' certificates."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

#: A device with no clock battery boots into the past, and must still accept its broker.
VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
LIFETIME = timedelta(days=20 * 365)


@dataclass(frozen=True, repr=False)
class Identity:
    """Both in PEM."""

    certificate: bytes
    key: bytes


def new_authority(name: str) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    builder = _draft(name, key, is_authority=True).issuer_name(_name(name))
    return _identity(builder.sign(key, hashes.SHA256()), key)


def issue(authority: Identity, host: str) -> Identity:
    """A server's certificate for one host name or IP address. Raises `ValueError` on a damaged authority."""
    issuer = x509.load_pem_x509_certificate(authority.certificate)
    signer = serialization.load_pem_private_key(authority.key, None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey) or signer.public_key() != issuer.public_key():
        raise ValueError("the key does not belong to the certificate")
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _draft("Consensor broker", key, is_authority=False)
        .issuer_name(issuer.subject)
        .add_extension(x509.SubjectAlternativeName([_host_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    return _identity(builder.sign(signer, hashes.SHA256()), key)


def _draft(name: str, key: ec.EllipticCurvePrivateKey, is_authority: bool) -> x509.CertificateBuilder:
    """Has the extensions that strict verification, the default from Python 3.13, insists on."""
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(datetime.now(UTC) + LIFETIME)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _identity(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Identity:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(certificate.public_bytes(pem), private)
