import pytest
import yaml

from tests.cli.command import moorage


@pytest.fixture(autouse=True)
def no_kubeconfig_of_the_user(monkeypatch, tmp_path):
    (tmp_path / "empty.kubeconfig").touch()
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "empty.kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def reader(cluster, monkeypatch, request):
    """Makes current a user who holds `install --reader`, less the resources in `without`. Returns the kubeconfig."""

    def become(*, without=(), namespace=None, extra_rules=()):
        user, rbac = f"reader-{abs(hash(request.node.nodeid))}", "rbac.authorization.k8s.io"
        role = yaml.safe_load(moorage("install", "--reader").stdout)
        rules = [rule | {"resources": sorted({*rule["resources"]} - {*without})} for rule in role["rules"]]
        cluster.create(role | {"rules": [*(rule for rule in rules if rule["resources"]), *extra_rules]})
        binding = {"apiVersion": f"{rbac}/v1", "kind": "ClusterRoleBinding", "metadata": {"name": user}}
        reference = {"apiGroup": rbac, "kind": "ClusterRole", "name": role["metadata"]["name"]}
        cluster.create(binding | {"roleRef": reference, "subjects": [{"kind": "User", "name": user}]})
        review = {"spec": {"user": user, "resourceAttributes": {"verb": "list", "resource": "pods"}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        cluster.wait_until(lambda: cluster.call("POST", path, review)["status"]["allowed"], "the role to count")

        issued = cluster.plane.authority.issue(user)
        credentials = {"client-certificate": str(issued.certificate), "client-key": str(issued.key)}
        kubeconfig = cluster.plane.write_kubeconfig(user, credentials)
        if namespace:
            config = yaml.safe_load(kubeconfig.read_text())
            config["contexts"][0]["context"]["namespace"] = namespace
            kubeconfig.write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        return kubeconfig

    return become
