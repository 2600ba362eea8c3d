"""JobSets and TrainJobs, and their real controllers."""

import json
import shutil

from moorage.api.pod import Pod
from moorage.manifests.overlay import to_fields
from moorage.sandbox.controlplane import HOST, free_port
from moorage.workloads.preparation import prepare
from tests.support.builders import document, pod_spec, with_metadata, with_spec
from tests.support.peers import Peer, mutating_webhooks, register_webhooks
from tests.workloads.documents import typed

VERSION, TRAINER_VERSION = "jobset.x-k8s.io/v1alpha2", "trainer.kubeflow.org/v1alpha1"
JOB_SET, PREFIX = f"{VERSION}/JobSet", "jobset.sigs.k8s.io/"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def role(name, size=1, replicas=1, cpu="4", *, after=None, annotations=None, pod=None, **job):
    """A replicated job. `after` is `dependsOn` as a dict, and `pod` are further fields of the pods' spec."""
    template = {"metadata": {"annotations": annotations or {}}, "spec": pod_spec(cpu, **(pod or {}))}
    spec = {"parallelism": size, "completions": size, "template": template, **job}
    waits = {"dependsOn": [{"name": each, "status": status} for each, status in after.items()]} if after else {}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **waits}


def job_set(*roles, name="run", namespace="default", annotations=None, **spec):
    made = document(VERSION, "JobSet", name, namespace, spec={"replicatedJobs": list(roles), **spec})
    return with_metadata(made, annotations=annotations or {})


def step(name, ancestor=None, **options):
    """A runtime's replicated job."""
    made = role(name, cpu="1", **options)
    spec = made["template"]["spec"]
    del spec["completions"]
    spec["template"]["spec"]["containers"][0]["name"] = "node" if name in ("node", "launcher") else name
    made["template"]["metadata"] = {"labels": {STEP: ancestor} if ancestor else {}}
    return made


def runtime(*steps, name="torch", namespace=None, policy=None, **spec):
    kind = "TrainingRuntime" if namespace else "ClusterTrainingRuntime"
    template = {"spec": {"replicatedJobs": list(steps or [step("node", "trainer")])}}
    return document(
        TRAINER_VERSION, kind, name, namespace, spec={"mlPolicy": policy or {"torch": {}}, "template": template, **spec}
    )


def train_job(of, name="run", namespace="default", **spec):
    reference = {"name": of["metadata"]["name"], "kind": of["kind"]}
    return document(TRAINER_VERSION, "TrainJob", name, namespace, spec={"runtimeRef": reference, **spec})


def _job_set(plane):
    port = free_port()
    paths = {"/mutate--v1-pod": "/v1/pods", "/mutate-jobset-x-k8s-io-v1alpha2-jobset": f"{VERSION}/jobsets"}
    checks = {path.replace("mutate", "validate"): resource for path, resource in paths.items()}
    register_webhooks("ValidatingWebhookConfiguration", plane, port, checks)
    config = {
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "internalCertManagement": {"enable": False},
        "featureGates": {"ElasticJobSet": True},
        "webhook": {"host": HOST, "port": port, "certDir": str(mutating_webhooks(plane, port, paths))},
    }
    (plane.folder / "jobset.json").write_text(json.dumps(config))
    return ["--config=jobset.json", "--metrics-bind-address=0", "--health-probe-bind-address=0", "--leader-elect=false"]


def _trainer(plane):
    issued, folder = plane.authority.issue("trainer"), plane.folder / "k8s-webhook-server" / "serving-certs"
    folder.mkdir(parents=True)
    shutil.copy(issued.certificate, folder / "tls.crt")
    shutil.copy(issued.key, folder / "tls.key")
    config = {
        "apiVersion": "config.trainer.kubeflow.org/v1alpha1",
        "kind": "Configuration",
        "certManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "webhook": {"host": HOST, "port": free_port()},
        "metrics": {"bindAddress": "0", "secureServing": False},
        "health": {"healthProbeBindAddress": "0"},
    }
    (plane.folder / "trainer.json").write_text(json.dumps(config))
    return ["--config=trainer.json"]


class _Trainer(Peer):
    def start(self, plane):
        """It looks for its keys under `TMPDIR` alone."""
        self.install_crds(plane)
        flags = [f"--kubeconfig={plane.kubeconfig}", *self.configure(plane)]
        env = dict.fromkeys(("HOME", "TMPDIR"), str(plane.folder))
        return plane.spawn(self.program, self.folder() / self.program, *flags, env=env)


JOBSET = Peer("jobset", "jobset", _job_set)
TRAINER = _Trainer("trainer", "trainer", _trainer)


def dump_of(documents, node_of=lambda _: "n"):
    """With a uid each, and with their pods running. `node_of` takes a pod's name, and may leave it out with None."""
    pods = [each for each in prepare(typed(documents)).objects if type(each) is Pod and node_of(each.metadata.name)]
    running = (
        with_spec({"apiVersion": "v1", "kind": "Pod", **to_fields(each)}, nodeName=node_of(each.metadata.name))
        for each in pods
    )
    return [with_metadata(each, uid=f"uid-{each['metadata']['name']}") for each in (*documents, *running)]
