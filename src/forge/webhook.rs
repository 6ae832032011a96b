//! Whether a webhook's sender knows the secret.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use http::HeaderMap;

/// GitLab sends the secret itself, and the others an HMAC of the body.
pub fn is_authentic(headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body);
    let signature: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let proofs = [
        ("x-hub-signature-256", format!("sha256={signature}")),
        ("x-gitea-signature", signature),
        ("x-gitlab-token", secret.to_owned()),
    ];
    let holds = |(name, expected): &(&str, String)| {
        headers.get(*name).is_some_and(|given| verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok())
    };
    !secret.is_empty() && proofs.iter().any(holds)
}
