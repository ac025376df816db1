//! Makes a browser trust further CAs, by writing the NSS database in its home.
//!
//! That is the one place where both Chromium and the headless shell look. The database is written
//! by the NSS library that Chromium itself needs, so no tool has to be installed for it.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;

use bytes::Bytes;
use libloading::Library;
use parking_lot::Mutex;

const LIBRARY: &str = "libnss3.so";
/// `CERTDB_VALID_CA | CERTDB_TRUSTED_CA`: it may vouch for servers.
const TRUSTED_CA: c_uint = 1 << 3 | 1 << 4;
/// `CERTDB_TERMINAL_RECORD | CERTDB_TRUSTED`: it vouches only for itself.
const TRUSTED_SERVER: c_uint = 1 | 1 << 1;

/// NSS has one open database in a process. It stays loaded, since it leaves handlers behind.
static NSS: Mutex<Option<Library>> = Mutex::new(None);

type Handle = *const c_void;

/// `SECItem`.
#[repr(C)]
struct Item {
    kind: c_int,
    data: *const u8,
    length: c_uint,
}

/// `CERTCertTrust`.
#[repr(C)]
struct Trust {
    tls: c_uint,
    email: c_uint,
    code: c_uint,
}

/// Calls a function of the library, each argument with its C type.
macro_rules! call {
    ($nss:expr, $name:ident($($value:expr => $kind:ty),*) -> $result:ty) => {{
        let name = concat!(stringify!($name), "\0").as_bytes();
        let function = $nss.get::<unsafe extern "C" fn($($kind),*) -> $result>(name);
        function.map_err(io::Error::other)?($($value),*)
    }};
}

/// `home` must be new: no browser has had the chance to put a database or a module there.
pub(super) fn write(home: &Path, certificates: &[Bytes]) -> io::Result<()> {
    if !cfg!(target_os = "linux") {
        let why = "`ca_certificates` and client certificates need a host on Linux";
        return Err(io::Error::other(why));
    }
    let folder = home.join(".pki/nssdb");
    std::fs::create_dir_all(&folder)?;
    let database = CString::new([b"sql:", folder.as_os_str().as_bytes()].concat())?;

    let mut loaded = NSS.lock();
    let nss = match &mut *loaded {
        Some(nss) => nss,
        // SAFETY: loading NSS runs nothing that has preconditions.
        absent => absent.insert(unsafe { Library::new(LIBRARY) }.map_err(|error| {
            io::Error::other(format!("trusting a CA needs the package libnss3 ({error})"))
        })?),
    };

    // SAFETY: the signatures are those of nss.h, and the lock keeps all other use of NSS out.
    unsafe {
        succeeded(call!(nss, NSS_InitReadWrite(database.as_ptr() => *const c_char) -> c_int))?;
        let filled = fill(nss, certificates);
        filled.and(succeeded(call!(nss, NSS_Shutdown() -> c_int)))
    }
}

/// # Safety
///
/// NSS must be initialised.
unsafe fn fill(nss: &Library, certificates: &[Bytes]) -> io::Result<()> {
    // SAFETY: the signatures are those of pk11pub.h, and the slot is used only until it is freed.
    unsafe {
        let slot = present(call!(nss, PK11_GetInternalKeySlot() -> Handle))?;
        let empty = c"".as_ptr();
        let opened = call!(nss, PK11_InitPin(
            slot => Handle, null() => *const c_char, empty => *const c_char
        ) -> c_int);

        let mut numbered = certificates.iter().zip(1..);
        let added = succeeded(opened)
            .and_then(|()| numbered.try_for_each(|(der, number)| add(nss, slot, der, number)));
        call!(nss, PK11_FreeSlot(slot => Handle) -> ());
        added
    }
}

/// # Safety
///
/// `slot` must be a live slot of an initialised NSS.
unsafe fn add(nss: &Library, slot: Handle, der: &[u8], number: u32) -> io::Result<()> {
    let name = CString::new(format!("CA {number}"))?;
    let item = Item {
        kind: 0,
        data: der.as_ptr(),
        length: der.len().try_into().map_err(io::Error::other)?,
    };
    // The oldest roots have no extensions, and so do not say that they are CAs.
    let is_server = x509_parser::parse_x509_certificate(der)
        .is_ok_and(|(_, it)| !it.is_ca() && !it.extensions().is_empty());
    let trust = Trust {
        tls: if is_server {
            TRUSTED_SERVER
        } else {
            TRUSTED_CA
        },
        email: 0,
        code: 0,
    };

    // SAFETY: the signatures are those of cert.h and pk11pub.h. NSS copies the bytes, and the
    // certificate is used only until it is destroyed.
    unsafe {
        let store = call!(nss, CERT_GetDefaultCertDB() -> Handle);
        let certificate = present(call!(nss, CERT_NewTempCertificate(
            store => Handle, &item => *const Item, null() => *const c_char, 0 => c_int, 1 => c_int
        ) -> Handle))?;
        let imported = call!(nss, PK11_ImportCert(
            slot => Handle, certificate => Handle, 0 => c_ulong, name.as_ptr() => *const c_char,
            0 => c_int
        ) -> c_int);
        let trusted = call!(nss, CERT_ChangeCertTrust(
            store => Handle, certificate => Handle, &trust => *const Trust
        ) -> c_int);
        call!(nss, CERT_DestroyCertificate(certificate => Handle) -> ());
        succeeded(imported).and(succeeded(trusted))
    }
}

fn succeeded(status: c_int) -> io::Result<()> {
    (status == 0).then_some(()).ok_or_else(refused)
}

fn present(handle: Handle) -> io::Result<Handle> {
    (!handle.is_null()).then_some(handle).ok_or_else(refused)
}

fn refused() -> io::Error {
    io::Error::other(
        "NSS could not store `ca_certificates`: the disk is full, or it refuses one of them, as it does two with \
         the same issuer and serial number",
    )
}
