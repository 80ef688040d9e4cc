//! Adds ECDSA keys on the curve P-521 to the TLS provider. Go programs such as Vault accept them, and `ring`
//! does not have that curve.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use p521::pkcs8::DecodePrivateKey;
use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id,
};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// A handshake uses the first. OpenSSL signs certificates with SHA-256, whatever the curve.
static ALGORITHMS: [Algorithm; 3] = [
    &Verifier(alg_id::ECDSA_SHA512, |message| Sha512::digest(message).to_vec()),
    &Verifier(alg_id::ECDSA_SHA384, |message| Sha384::digest(message).to_vec()),
    &Verifier(alg_id::ECDSA_SHA256, |message| Sha256::digest(message).to_vec()),
];

#[expect(deprecated, reason = "`ring` has no post-quantum key exchange, which TLS can do without")]
static RING: LazyLock<CryptoProvider> = LazyLock::new(rustls::crypto::ring::default_provider);

/// The provider `ring`, with P-521 for servers' and clients' certificates.
pub fn provider() -> CryptoProvider {
    static ALL: LazyLock<Vec<Algorithm>> =
        LazyLock::new(|| [RING.signature_verification_algorithms.all, &ALGORITHMS].concat());
    static MAPPING: LazyLock<Vec<(SignatureScheme, &[Algorithm])>> = LazyLock::new(|| {
        [RING.signature_verification_algorithms.mapping, &[(SCHEME, &ALGORITHMS[..1])]].concat()
    });
    CryptoProvider {
        signature_verification_algorithms: WebPkiSupportedAlgorithms {
            all: &ALL,
            mapping: &MAPPING,
        },
        key_provider: &Keys,
        ..RING.clone()
    }
}

/// The name of a signature algorithm, and its hash function.
#[derive(Debug)]
struct Verifier(AlgorithmIdentifier, fn(&[u8]) -> Vec<u8>);

impl SignatureVerificationAlgorithm for Verifier {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        VerifyingKey::from_sec1_bytes(public_key)
            .and_then(|key| key.verify_prehash(&self.1(message), &Signature::from_der(signature)?))
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(
        &self,
        der: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        let key = match &der {
            PrivateKeyDer::Sec1(key) => p521::SecretKey::from_sec1_der(key.secret_sec1_der()).ok(),
            other => p521::SecretKey::from_pkcs8_der(other.secret_der()).ok(),
        };
        let of_p521 = || key.map(|key| Arc::new(Key(key.into())) as _);
        RING.key_provider.load_private_key(der).or_else(|error| of_p521().ok_or(error))
    }
}

#[derive(Clone, Debug)]
struct Key(p521::ecdsa::SigningKey);

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Result<Signature, _> = self.0.try_sign(message);
        let signature = signature.map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
