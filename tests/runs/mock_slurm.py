"""Stand-ins for sbatch, srun and sacct that run jobs as local processes.

`python mock_slurm.py STATE_FOLDER COMMAND ARGUMENTS`. Each submission's flags are kept in
STATE_FOLDER/ID.json. If STATE_FOLDER/cancel exists, jobs are cancelled before they start.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path


def sbatch(state, script):
    lines = re.findall(r"^#SBATCH --([\w-]+)=(.*)", Path(script).read_text(), re.MULTILINE)
    flags = {name: shlex.split(value)[0] for name, value in lines}
    job = str(100 + len(list(state.glob("*.json"))))
    (state / f"{job}.json").write_text(json.dumps(flags))
    (state / f"{job}.sh").write_text(Path(script).read_text())
    arguments = [sys.executable, __file__, state, "schedule", job]
    subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    print(f"Submitted batch job {job}")


def schedule(state, job):
    flags = json.loads((state / f"{job}.json").read_text())
    last_index = re.match(r"0-(\d+)", flags.get("array", ""))
    for index in range(int(last_index[1]) + 1) if last_index else [None]:
        variables = {
            "SLURM_JOB_ID": job,
            "SLURM_NODELIST": "127.0.0.1",
            "SLURM_NNODES": flags["nodes"],
            "SLURM_NTASKS_PER_NODE": flags["ntasks-per-node"],
            "SLURM_NTASKS": str(int(flags["nodes"]) * int(flags["ntasks-per-node"])),
        }
        if index is not None:
            variables |= {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": str(index)}
        if (state / "cancel").exists():
            outcome = "CANCELLED by 1000"
        else:
            done = subprocess.run(["bash", state / f"{job}.sh"], env=os.environ | variables)
            outcome = {0: "COMPLETED", 137: "OUT_OF_MEMORY"}.get(done.returncode, "FAILED")
        with (state / "accounts").open("a") as file:
            file.write(f"{job if index is None else f'{job}_{index}'}|{outcome}|localhost\n")


def srun(state, *arguments):
    command = arguments[arguments.index("--error") + 2 :]
    per_node = int(os.environ["SLURM_NTASKS_PER_NODE"])
    tasks = []
    for rank in range(int(os.environ["SLURM_NTASKS"])):
        node, local_rank = divmod(rank, per_node)
        ranks = {"SLURM_PROCID": rank, "SLURM_NODEID": node, "SLURM_LOCALID": local_rank}
        variables = os.environ | {name: str(value) for name, value in ranks.items()}
        with (state / "log").open("a") as log:
            tasks.append(subprocess.Popen(command, env=variables, stdout=log, stderr=log))
    statuses = [task.wait() for task in tasks]
    sys.exit(max(128 - status if status < 0 else status for status in statuses))


def sacct(state, *_):
    accounts = state / "accounts"
    print(
        "JobID|State|NodeList", accounts.read_text() if accounts.exists() else "", sep="\n", end=""
    )


if __name__ == "__main__":
    _, folder, name, *rest = sys.argv
    globals()[name](Path(folder), *rest)
