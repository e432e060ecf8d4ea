"""Building and running the Spring Batch project in spring/."""

import os
import re
import shutil
import subprocess
import uuid
import zipfile
from pathlib import Path

from harness import DATABASE, USER, Timing, time_process

PROJECT = Path(__file__).resolve().parent / "spring"
JAR = PROJECT / "target" / "customers.jar"
OLDEST_JAVA = 17


def newest_jdk():
    """The home of the newest JDK in JAVA_HOME, on PATH or beside either. None without one, or without Maven."""
    homes = [Path(home) for home in [os.environ.get("JAVA_HOME")] if home]
    homes += [Path(javac).resolve().parents[1] for javac in [shutil.which("javac")] if javac]
    jdks = [javac.parents[1] for home in homes for javac in home.parent.glob("*/bin/javac")]
    usable = [jdk for jdk in jdks if (jdk / "release").exists() and java_version(jdk) >= [OLDEST_JAVA]]
    return max(usable, key=java_version) if usable and shutil.which("mvn") else None


def java_version(jdk):
    return [int(part) for part in re.search(r'JAVA_VERSION="([\d.]+)', (jdk / "release").read_text())[1].split(".")]


class SpringBatch:
    def __init__(self, site, jdk):
        self.site, self.jdk = site, jdk
        command = ["mvn", "--batch-mode", "--quiet", "package"]
        build = subprocess.run(
            command, cwd=PROJECT, env=os.environ | {"JAVA_HOME": str(jdk)}, capture_output=True, text=True, check=False
        )
        assert build.returncode == 0, f"Maven failed:\n{build.stdout}{build.stderr}"

    def __str__(self):
        with zipfile.ZipFile(JAR) as jar:
            version = re.search(r"spring-batch-core-(\S+)\.jar", " ".join(jar.namelist()))[1]
        return f"Spring Batch {version} on Java {'.'.join(map(str, java_version(self.jdk)))} ({self.jdk.name})"

    def time_job(self, name, file, chunk_size):
        command = [
            self.jdk / "bin" / "java",
            "-XX:+UseParallelGC",  # the collector for throughput
            "-jar",
            JAR,
            f"--spring.batch.job.name={name}",
            f"--customers.file={file}",
            f"--customers.chunk-size={chunk_size}",
            f"run={(run := uuid.uuid4())}",
        ]
        database = {
            "SPRING_DATASOURCE_URL": f"jdbc:postgresql://127.0.0.1:{self.site.port}/{DATABASE}",
            "SPRING_DATASOURCE_USERNAME": USER,
            "SPRING_DATASOURCE_PASSWORD": self.site.password,
        }
        output, seconds, megabytes = time_process(command, env=os.environ | database, cwd=self.site.cwd)
        executions = self.site.sql(
            "SELECT status, end_time - start_time, exit_message FROM batch_job_execution "
            "JOIN batch_job_execution_params USING (job_execution_id) WHERE parameter_value = %s",
            [str(run)],
        )
        assert [status for status, *_ in executions] == ["COMPLETED"], f"{executions}\n{output}"
        return Timing(executions[0][1].total_seconds(), seconds, megabytes, {})

    def take_skipped_keys(self):
        return sorted(key for (key,) in self.site.sql("DELETE FROM skipped_customer RETURNING id"))
