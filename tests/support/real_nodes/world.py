"""All that lies around the nodes: their router, DNS, a CA, a Git server and a registry."""

import json
import os
import sqlite3
import subprocess
import threading
from contextlib import ExitStack, closing
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx2

from support import powerdns
from support.real_nodes.registry import Registry
from support.waits import until
from talos_stack.rehearsal.network.web import Raw, handler_for

BRIDGE = "lab"
ROUTER, API, NAME_SERVER, WEB = "192.0.2.1", "192.0.2.10", "192.0.2.53", "192.0.2.80"
ACME, GIT, OUTSIDE = "acme-v02.api.letsencrypt.org", "git.example.net", "kubernetes.io"
_PEBBLE, _PEBBLE_ADMIN = "127.0.0.1:14000", "127.0.0.1:15000"
_BIRD = """
router id {router};
log stderr all;
protocol device {{}}
protocol kernel {{ ipv4 {{ export all; }}; }}
template bgp node {{
  local {router} as {asn};
  passive;
  error wait time 1, 2;
  ipv4 {{ import all; export none; }};
}}
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


class World:
    """It lives in the sandbox's own network namespace, which has no route out."""

    def __init__(self, workspace, authority, stack, tsig_secret):
        self._workspace, self._folder = workspace, workspace.folder("world")
        self.repository = workspace.folder("world/fleet.git")
        self._tls = authority.issue("world", hosts=[ACME, GIT, "127.0.0.1"])
        self._trust = authority.certificate
        with ExitStack() as self._open:
            self._wire()
            self._serve_dns(stack, tsig_secret)
            self._route(stack)
            self._serve_web()
            self.roots = self._run_ca()
            """The certificate of the CA that stands in for Let's Encrypt."""
            self._open = self._open.pop_all()

    def close(self):
        self._open.close()

    def birdc(self, *words):
        return run("/usr/sbin/birdc", "-s", self._folder / "bird.socket", *words)

    def add_record(self, zone, name, address):
        """As a user with `manual` DNS would."""
        self._insert(zone, [(name, "A", address)])

    def names_in(self, zone):
        """Those that have an address."""
        with closing(sqlite3.connect(self._folder / "pdns.sqlite3")) as database:
            query = "SELECT name FROM records WHERE type = 'A' AND name LIKE ?"
            return sorted(name for (name,) in database.execute(query, [f"%.{zone}"]))

    def _spawn(self, *command, **variables):
        with (self._workspace.logs / f"{Path(command[0]).name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(command, cwd=self._folder, env=variables, **streams)
        self._open.callback(process.wait)
        self._open.callback(process.kill)

    def _wire(self):
        run("ip", "link", "add", BRIDGE, "up", "address", "02:00:00:00:00:01", "type", "bridge")
        self._open.callback(run, "ip", "link", "delete", BRIDGE)
        for address in (ROUTER, API, NAME_SERVER, WEB):
            run("ip", "address", "add", f"{address}/24", "dev", BRIDGE)
        (resolver := self._folder / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        run("mount", "--bind", resolver, "/etc/resolv.conf")
        self._open.callback(run, "umount", "/etc/resolv.conf")
        # Traffic between the pods of two nodes passes through here, where a test can harm it.
        settings = {"ip_forward": 1, "conf/all/send_redirects": 0}
        for name, value in (settings | {f"conf/{BRIDGE}/send_redirects": 0}).items():
            Path("/proc/sys/net/ipv4", name).write_text(str(value))

    def _serve_dns(self, stack, tsig_secret):
        powerdns.new_database(self._folder)
        for name in (ACME, GIT, OUTSIDE):
            self._insert(name, [(name, "A", WEB)])
        if stack.dns:
            self._insert(stack.dns.zone_name, [])
        if tsig_secret:
            key, algorithm = stack.dns.tsig_key_name, stack.dns.tsig_algorithm
            self._sql("INSERT INTO tsigkeys VALUES (NULL, ?, ?, ?)", key, algorithm, tsig_secret)
            self._sql(
                "INSERT INTO domainmetadata (domain_id, kind, content) "
                "SELECT id, 'TSIG-ALLOW-DNSUPDATE', ? FROM domains WHERE name = ?",
                *(key, stack.dns.zone_name),
            )
        self._spawn(
            *(powerdns.SERVER, "--no-config", "--launch=gsqlite3", "--socket-dir=."),
            *("--gsqlite3-database=pdns.sqlite3", f"--local-address=127.0.0.1,{NAME_SERVER}"),
            *("--dnsupdate=yes", "--allow-dnsupdate-from=0.0.0.0/0", "--security-poll-suffix="),
            *("--cache-ttl=0", "--query-cache-ttl=0", "--negquery-cache-ttl=0", "--disable-syslog"),
        )

    def _insert(self, zone, records):
        if self._sql("INSERT OR IGNORE INTO domains (name, type) VALUES (?, 'NATIVE')", zone):
            soa = f"ns.{zone} hostmaster.{zone} 1 10800 3600 604800 5"
            records = [(zone, "SOA", soa), (zone, "NS", f"ns.{zone}"), *records]
        for record in records:
            self._sql(
                "INSERT INTO records (domain_id, name, type, content, ttl) "
                "SELECT id, ?, ?, ?, 5 FROM domains WHERE name = ?",
                *(*record, zone),
            )

    def _sql(self, statement, *values):
        with closing(sqlite3.connect(self._folder / "pdns.sqlite3")) as database, database:
            return database.execute(statement, values).rowcount

    def _route(self, stack):
        if not (bgp := stack.site.bgp):
            return
        sessions = [
            f"protocol bgp {node.name} from node "
            f"{{ neighbor {node.entry.address.v4} as {bgp.local_asn}; }}"
            for node in stack.nodes
        ]
        text = _BIRD.format(router=ROUTER, asn=bgp.peers[0].asn) + "\n".join(sessions)
        (self._folder / "bird.conf").write_text(text)
        self._spawn("/usr/sbin/bird", "-f", "-c", "bird.conf", "-s", "bird.socket")

    def _serve_web(self):
        services = {WEB: Registry(self._trust), ACME: self._acme, GIT: self._git}
        for port in (80, 443):
            server = ThreadingHTTPServer((WEB, port), handler_for(services))
            if port == 443:
                context = self._tls.server_context()
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._open.callback(server.server_close)
            self._open.callback(server.shutdown)

    def _run_ca(self):
        (self._folder / "tls.pem").write_bytes(self._tls.certificate + self._tls.key)
        settings = {
            "listenAddress": _PEBBLE,
            "managementListenAddress": _PEBBLE_ADMIN,
            "certificate": "tls.pem",
            "privateKey": "tls.pem",
            "httpPort": 80,
            "tlsPort": 443,
        }
        (self._folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
        self._spawn(
            *("/usr/bin/pebble", "-config", "pebble.json", "-dnsserver", f"{NAME_SERVER}:53"),
            PEBBLE_VA_NOSLEEP="1",
            PEBBLE_WFE_NONCEREJECT="0",
        )
        until(lambda: f":{_PEBBLE_ADMIN.partition(':')[2]} " in run("ss", "-ltn"))
        return httpx2.get(f"https://{_PEBBLE_ADMIN}/roots/0", verify=False, trust_env=False).content

    def _acme(self, request):
        """Pebble under Let's Encrypt's name, so that the stack's own issuer is tested."""
        url = f"https://{_PEBBLE}{'/dir' if request.path == '/directory' else request.path}"
        sent = {"content": request.body, "headers": request.headers}
        answer = httpx2.request(request.method, url, **sent, verify=False, trust_env=False)
        kept = {name: text for name, text in answer.headers.items() if name not in _FRAMING}
        return answer.status_code, Raw(answer.content, kept)

    def _git(self, request):
        variables = {
            "GIT_PROJECT_ROOT": str(self._folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": "&".join(map("=".join, request.query.items())),
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "PATH": os.defpath,
        }
        answer = subprocess.check_output(["git", "http-backend"], input=request.body, env=variables)
        head, _, body = answer.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), Raw(body, headers)


_FRAMING = ("content-length", "transfer-encoding", "date")
