//! The forms of images, SSH keys and Azure's names.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Image {
    Marketplace {
        publisher: String,
        offer: String,
        sku: String,
        version: String,
    },
    /// The resource id of an image in a compute gallery.
    Gallery(String),
}

impl std::fmt::Display for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Image::Marketplace { publisher, offer, sku, .. } => write!(f, "{publisher}:{offer}:{sku}"),
            Image::Gallery(id) => f.write_str(id),
        }
    }
}

impl TryFrom<String> for Image {
    type Error = String;

    fn try_from(text: String) -> Result<Image, String> {
        let plain = is_made_of(&text, "_-.:/()");
        match text.split(':').collect::<Vec<_>>()[..] {
            [id] if plain && id.to_ascii_lowercase().starts_with("/subscriptions/") => {
                Ok(Image::Gallery(id.into()))
            }
            [publisher, offer, sku, ref version @ ..] if plain && version.len() <= 1 => {
                Ok(Image::Marketplace {
                    publisher: publisher.into(),
                    offer: offer.into(),
                    sku: sku.into(),
                    version: version.first().unwrap_or(&"latest").to_string(),
                })
            }
            _ => Err(format!(
                "{text:?} is not an image; write publisher:offer:sku, or a gallery image's resource id"
            )),
        }
    }
}

impl Image {
    /// As the config spells it, with the version if that is a fixed one.
    pub fn in_full(&self) -> String {
        match self {
            Image::Marketplace { version, .. } if !version.eq_ignore_ascii_case("latest") => {
                format!("{self}:{version}")
            }
            _ => self.to_string(),
        }
    }

    /// Batch's agent for the image, where its name gives that away.
    pub fn node_agent(&self) -> Option<&'static str> {
        let name = self.to_string().to_ascii_lowercase();
        let known = [
            ("canonical:ubuntu-24_04", "batch.node.ubuntu 24.04"),
            ("microsoft-dsvm:ubuntu-hpc:2404", "batch.node.ubuntu 24.04"),
            ("canonical:0001-com-ubuntu-server-jammy", "batch.node.ubuntu 22.04"),
            ("microsoft-dsvm:ubuntu-hpc:2204", "batch.node.ubuntu 22.04"),
            ("almalinux:almalinux-x86_64:8", "batch.node.el 8"),
            ("almalinux:almalinux-x86_64:9", "batch.node.el 9"),
            ("almalinux:almalinux-hpc:8", "batch.node.el 8"),
            ("almalinux:almalinux-hpc:9", "batch.node.el 9"),
        ];
        known.into_iter().find(|(start, _)| name.starts_with(start)).map(|(_, agent)| agent)
    }
}

/// Whether `text` has only letters, digits and the `extra` characters, and at least one.
pub(super) fn is_made_of(text: &str, extra: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

pub(super) fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

pub(super) fn is_user_name(name: &str) -> bool {
    name.len() <= 32
        && is_made_of(name, "_-.")
        && name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
}

/// Says why the share may not be exported with `option`.
pub fn export_option_problem(option: &str) -> Option<&'static str> {
    match option.split('=').next() {
        Some("insecure") => Some("with insecure, any user could reach the share as any other; remove it"),
        Some("fsid") => Some("fsid is set for you; remove it"),
        _ => None,
    }
}

/// Whether a client can act as root, or in root's group, on a share that is exported with `option`.
pub fn lets_root_in(option: &str) -> bool {
    match option.split_once('=') {
        Some(("anonuid" | "anongid", id)) => !id.parse::<i32>().is_ok_and(|id| id != 0),
        _ => option == "no_root_squash",
    }
}

/// Says why `key` is not one OpenSSH public key. It never quotes the text, which may be a private key.
pub fn public_key_problem(key: &str) -> Option<&'static str> {
    if key.contains("PRIVATE KEY") {
        return Some("this is a private key; give the public one, from the .pub file");
    }
    let mut words = key.split_whitespace();
    let (kind, blob) =
        (words.next().unwrap_or_default(), words.next().and_then(|word| BASE64.decode(word).ok()));
    // The encoded key repeats its kind, after a length of four bytes.
    let is_key = blob.is_some_and(|blob| blob.get(4..).is_some_and(|rest| rest.starts_with(kind.as_bytes())));
    (!is_key || key.trim().contains(char::is_control))
        .then_some("this is not one OpenSSH public key; copy the single line of a .pub file")
}
