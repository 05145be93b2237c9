"""A real S3 server on loopback: SeaweedFS."""

import io
import json

from minio import Minio
from minio.error import MinioException
from urllib3.exceptions import HTTPError

from support.programs import program
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.rehearsal.workspace import Workspace, free_port


class S3:
    def __init__(self, bucket):
        self.credentials = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "tester-secret"}
        self._workspace = Workspace({})
        root = self._workspace.root
        keys = {"accessKey": "tester", "secretKey": "tester-secret"}
        identity = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
        (root / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.port = ports["s3.port"]
        self.address = f"127.0.0.1:{self.port}"
        self._workspace.serve(
            program("weed"),
            *("server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
            *(f"-dir={self._workspace.folder('data')}", f"-s3.config={root / 's3.json'}"),
            *("-master.volumeSizeLimitMB=16", "-volume.max=32", "-master.raftHashicorp"),
            *(f"-{name}={port}" for name, port in ports.items()),
        )
        self.client = Minio(
            self.address, access_key="tester", secret_key="tester-secret", secure=False
        )
        wait_for("SeaweedFS", lambda: self._prepare(bucket), 90)

    def _prepare(self, bucket):
        try:
            if not self.client.bucket_exists(bucket_name=bucket):
                self.client.make_bucket(bucket_name=bucket)
            self.client.put_object(
                bucket_name=bucket, object_name="probe", data=io.BytesIO(b"x" * 4096), length=4096
            )
            self.client.remove_object(bucket_name=bucket, object_name="probe")
        except (MinioException, HTTPError) as error:
            raise NotYet(str(error)) from None

    def read(self, path):
        bucket, _, name = path.partition("/")
        return self.client.get_object(bucket_name=bucket, object_name=name).data

    def close(self):
        self._workspace.close()
