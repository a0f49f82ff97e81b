"""This is an npm registry and a Python index on loopback. Its packages run the puppet."""

import base64
import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile
from urllib.parse import unquote

from tests.support import PYTHON, SERVERS

PUPPET = (SERVERS / "puppet.py").read_text()
_BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


class Registry(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://localhost:{self.server_port}"
        self.files = {}
        self.requests = []
        self.logins = []  # This has the method and the Authorization header of each request.
        self.authorization = None  # If this is set, every request must carry it.
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def npm(self, name, version, files=None, **manifest):
        manifest = {"name": name, "version": version, "bin": {"serve": "serve"}} | manifest
        files = {"serve": f"#!{PYTHON}\n{PUPPET}", "package.json": json.dumps(manifest)} | (
            files or {}
        )
        self.files[path := f"/{name}/-/{version}.tgz"] = _tarball("package", files)
        digest = base64.b64encode(hashlib.sha512(self.files[path]).digest()).decode()
        manifest["dist"] = {"tarball": self.url + path, "integrity": f"sha512-{digest}"}
        manifest["hasInstallScript"] = "scripts" in manifest
        listing = json.loads(self.files.get(f"/{name}", '{"versions": {}}'))
        listing["versions"][version] = manifest
        listing |= {"name": name, "dist-tags": {"latest": version}}
        self.files[f"/{name}"] = json.dumps(listing).encode()

    def wheel(self, name, version, files_at=None, requires=()):
        """`files_at` is another registry, for an index that keeps its files elsewhere."""
        self._list(name, *wheel_file(name, version, requires), files_at or self)

    def source(self, name, version, on_build=""):
        """Publish a Python package without a wheel. Its build runs the code `on_build`."""
        file, content = wheel_file(name, version)
        files = {
            "pyproject.toml": _BUILD_SYSTEM,
            "backend.py": f"{on_build}\ndef build_wheel(folder, *_, **__):\n"
            f"    open(folder + '/{file}', 'wb').write({content!r})\n    return '{file}'\n",
        }
        self._list(name, f"{name}-{version}.tar.gz", _tarball(f"{name}-{version}", files), self)

    def _list(self, name, file, content, keeper):
        keeper.files[f"/{file}"] = content
        link = f'<a href="{keeper.url}/{file}">{file}</a>'.encode()
        self.files[f"/simple/{name}/"] = self.files.get(f"/simple/{name}/", b"") + link


def wheel_file(name, version, requires=()):
    record = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}.py": PUPPET.removesuffix("main()\n"),
        f"{record}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{record}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{record}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{record}/RECORD": "",
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, text in files.items():
            zipped.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", archive.getvalue()


def _tarball(top, files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{top}/{path}")
            member.size, member.mode = len(text.encode()), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    do_PUT = do_GET

    def do_HEAD(self):
        registry, path = self.server, unquote(self.path)
        registry.logins.append((self.command, self.headers["Authorization"]))
        registry.requests.append(path)
        is_refused = registry.authorization not in (None, self.headers["Authorization"])
        self.body = b"" if is_refused else registry.files.get(path, b"")
        self.send_response(401 if is_refused else 200 if self.body else 404)
        self.send_header("Content-Type", "text/html" if path.endswith("/") else "application/json")
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def log_message(self, *_):
        pass
