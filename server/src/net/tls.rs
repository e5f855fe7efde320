//! TLS, on a provider that needs no C compiler.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::Tls;
use crate::refusal::{Refusal, Result, refusal};

pub fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor> {
    fn unreadable(what: &str, path: &Path, error: impl std::fmt::Display) -> Refusal {
        refusal!(Invalid, "{}: expected {what} as PEM: {error}", path.display())
    }
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unreadable("certificates", certificate, error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("a private key", key, error))?;
    let configure = || {
        let builder = ServerConfig::builder_with_provider(Arc::new(rustls_graviola::default_provider()));
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, secret)
    };
    // The provider panics at its first use on a processor that lacks what it needs.
    let config = std::panic::catch_unwind(configure)
        .map_err(|_| refusal!(Unsupported, "TLS needs a processor with AVX2, ADX and AES, or Arm's AES and SHA-2"))?;
    let mut config =
        config.map_err(|error| refusal!(Invalid, "{} and {}: {error}", certificate.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
