"""Well-known paths, by what the file policy does with them."""

import re
from pathlib import Path

# Shown read-only to every server.
SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")))
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
ETC = tuple(
    Path("/etc", name)
    for name in (
        *("alternatives", "ld.so.cache", "localtime", "timezone", "os-release", "mime.types"),
        *("protocols", "services", "fonts", "ssl/certs", "ssl/openssl.cnf", "crypto-policies"),
        *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    )
)

# Every sandbox has its own of these, so they cannot be granted.
PRIVATE_HOME = Path("/mcpd/home")
SECRET_FILES = Path("/mcpd/secrets")
OWN_PROGRAMS = Path("/mcpd/bin")
TRUST_BUNDLE = Path("/mcpd/trusted.pem")
RESERVED = tuple(map(Path, ("/proc", "/sys", "/dev", "/mcpd")))

# A folder in /tmp whose name starts with this is the TMPDIR of one sandbox.
SHARED_TEMP_PREFIX = "mcpd-tmp-"

# Between them, these tell every common TLS library and tool which certificates to trust.
TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", "DENO_CERT"),
)

# A bus or a service manager runs commands for whoever connects.
BUSES = tuple(map(Path, ("/run/dbus", "/run/systemd", "/run/user")))

# Under the home folder, and hidden unless a grant names them.
# Clients' files are here for their tokens.
KEY_STORES = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".pki"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".vault-token"),
    *(".cargo/credentials.toml", ".config/gcloud", ".config/gh", ".config/git/credentials"),
    *(".config/op", ".config/rclone", ".config/sops", ".cache/huggingface/token"),
    *(".local/share/keyrings", ".local/share/kwalletd", "snap", ".var/app"),
    *(".mozilla", ".config/mozilla", ".config/google-chrome", ".config/chromium"),
    *(".config/BraveSoftware", ".config/microsoft-edge"),
    *(".claude.json", ".claude/.credentials.json", ".codex", ".gemini", ".copilot", ".codeium"),
    *(".cursor/mcp.json", ".config/Claude", ".config/Code", ".config/zed", ".config/opencode"),
)

# Wherever these names occur under a write grant, git, an editor, a shell or a client runs them.
EXECUTED = frozenset(
    (
        *(".git", ".hg", ".githooks", ".husky", ".pre-commit-config.yaml", ".envrc"),
        *(".vscode", ".idea", ".zed", ".devcontainer"),
        *(".mcp.json", ".claude", ".cursor", ".codex", ".gemini", ".windsurf", ".qwen"),
        *(".opencode", "opencode.json", "opencode.jsonc", ".mcpd"),
    )
)
# Under the home folder, and run by the session. Any of them may be a link into a granted folder.
EXECUTED_AT_HOME = (
    *(".profile", ".bashrc", ".bash_profile", ".zshrc", ".zshenv", ".zprofile", ".gitconfig"),
    *(".config/autostart", ".config/systemd", ".config/environment.d", ".config/fish"),
    *(".config/git", ".local/bin", ".local/lib", ".local/share/applications", "bin"),
    *(".local/share/systemd", ".local/share/dbus-1", ".config/mise", ".local/share/mise"),
)

# Wherever they lie, these hold keys. The pattern covers a folder's name and a file's.
# A .pem or .key file may be a certificate, so the broker judges that by its content.
KEY_FILES = re.compile(
    r".*/(\.env([._-](?!(.*\.)?(example|sample|template|tpl|dist|defaults|schema|d\.ts)$).+)?"
    r"|(?!(example|sample|template)\.).+\.env|\.dev\.vars|\.envrc\.(local|private)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|jks|keystore|kdbx)"
    r"|\.npmrc|\.pypirc|\.netrc|\.pgpass|\.git-credentials"
    r"|\.mcp\.json|\.claude\.json|claude_desktop_config\.json|opencode\.jsonc?)"
    r"|\.(cursor|vscode|windsurf)/mcp\.json|\.claude/(settings\.local|\.credentials)\.json"
    r"|\.codex/(config\.toml|auth\.json)|\.(gemini|qwen|zed)/settings\.json|\.aws/credentials",
    re.IGNORECASE,
)


def is_key_file(path: Path) -> bool:
    return bool(KEY_FILES.fullmatch(f"{path.parent.name}/{path.name}"))


# Under the home folder. Each holds the folders of many programs, so every server has its own.
SHARED_AT_HOME = (".config", ".local", ".local/share", ".local/state")
# Under the home folder. A server gets its own, though the user has them too.
CACHES = (
    *(".cache", ".npm", ".node-gyp", ".yarn", ".bun", ".pnpm-store", ".local/share/pnpm"),
    *(".local/state/pnpm", ".local/share/uv", ".config/configstore", ".config/go", "go/pkg"),
    *(".config/matplotlib", ".java", ".dbus", ".fontconfig", ".pki", ".local/share/pki"),
    *(".config/chromium", ".config/google-chrome", ".config/microsoft-edge"),
)

NODE_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")

# The parts of a venv, or of one version of a runtime, that a server is shown.
RUNTIME_PARTS = ("pyvenv.cfg", "bin", "lib", "lib64", "libexec", "share", "ssl")

# What package managers fill. The files in them are public, whatever they are called.
PACKAGE_FOLDERS = ("node_modules", "site-packages")
DEPENDENCY_FOLDERS = frozenset((*PACKAGE_FOLDERS, "__pycache__"))
