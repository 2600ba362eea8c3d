"""Print the manifests that run Moorage in a cluster, for `kubectl apply -f -`. No cluster is contacted."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from moorage.api.errors import InputError
from moorage.cli import flags, shadow_flags
from moorage.cli.output import ExitStatus

SUMMARY = "print the manifests that run Moorage in a cluster"

_FLAGS = {
    "scheduler_name": "--scheduler-name",
    "namespace": "--namespace",
    "image": "--image",
    "policy_config_map": "--policy-config-map",
    "resources": "--resource",
    "config": "--config",
    "preset": "--preset",
}
_SCHEDULER_OPTIONS = ("scheduler_name", "namespace", "image", "policy_config_map", "config", "preset")
_SHADOW_OPTIONS = ("namespace", "image", "config", "preset")
# What each prints instead of the scheduler, and the options that it takes.
_INSTEAD = {
    "--fleet-hub": ("the fleet's controller and its rights on the hub", ("namespace", "image", "resources")),
    "--fleet-member": ("the account that the fleet's controller uses in a member", ("namespace", "resources")),
    "--crds": ("the CRDs that a fleet's hub needs", ()),
    "--reader": ("only the ClusterRole that plan, explain and snapshot need", ()),
    "--lws-patch": ("only the JSON patch that adds spec.networkTopology to the LeaderWorkerSet CRD", ()),
}


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("settings", argument_default=SUPPRESS)
    group.add_argument(
        "--scheduler-name",
        metavar="NAME",
        help="the schedulerName to serve (default: the configuration's, else moorage)",
    )
    group.add_argument("-n", "--namespace", metavar="NAME", help="where it runs; must exist (default: kube-system)")
    group.add_argument("--image", metavar="IMAGE", help="built from the Dockerfile (default: localhost/moorage:dev)")
    group.add_argument("--config", metavar="FILE", help=flags.CONFIG_HELP)
    group.add_argument("--preset", metavar="NAME", help=flags.PRESET_HELP)
    group.add_argument(
        "--policy-config-map", metavar="[NAMESPACE/]NAME", help="let it read this ConfigMap, which holds a Policy"
    )
    group.add_argument(
        "--resource",
        dest="resources",
        action="append",
        metavar="PLURAL.GROUP",
        help="let the fleet place this kind too, such as rollouts.argoproj.io; repeats",
    )
    instead = parser.add_argument_group("instead of the scheduler").add_mutually_exclusive_group()
    for flag, (what, _) in _INSTEAD.items():
        instead.add_argument(flag, dest="instead", action="store_const", const=flag, help=f"print {what}")
    shadow_flags.add_shadow(instead, "print a shadow of these schedulers, with rights only to list and watch")


def run(arguments: Namespace) -> int:
    from moorage.cli import output
    from moorage.cli.manifest_output import print_yaml
    from moorage.install.crds import crds
    from moorage.install.fleet import hub_objects, member_objects
    from moorage.install.lws_field import LWS_CRD, lws_patch
    from moorage.install.scheduler import admission_policies, install_objects, reader_role
    from moorage.report.text import Line

    options = {name: getattr(arguments, name) for name in _FLAGS if name in arguments}
    taken = _INSTEAD[arguments.instead][1] if arguments.instead else _SCHEDULER_OPTIONS
    if shadowed := shadow_flags.shadowed(arguments):
        arguments.instead, taken = "--shadow", _SHADOW_OPTIONS
    for flag in (_FLAGS[name] for name in options if name not in taken):
        if arguments.instead:
            raise InputError(f"{arguments.instead} does not take {flag}")
        raise InputError(f"{flag} needs --fleet-hub or --fleet-member")
    match arguments.instead:
        case "--fleet-hub":
            objects = hub_objects(**options)
            output.report([Line("# The hub also needs the CRDs: moorage install --crds | kubectl apply -f -")])
            print_yaml(objects)
        case "--fleet-member":
            print_yaml(member_objects(**options))
        case "--shadow":
            from moorage.install.shadow import shadow_configuration, shadow_objects

            if "config" in options or "preset" in options:
                given = (options.pop(name, None) for name in ("config", "preset"))
                options["configuration"], warnings = shadow_configuration(*given)
                output.warnings(warnings)
            print_yaml(shadow_objects(shadowed, **options))
        case "--crds":
            print_yaml(crds())
        case "--reader":
            print_yaml([reader_role()])
        case "--lws-patch":
            output.json_document(lws_patch())
        case _:
            if "config" in options or "preset" in options:
                from moorage.install.configuration import configured

                given = (options.pop(name, None) for name in ("config", "preset", "scheduler_name"))
                options["scheduler_name"], options["configuration"], warnings = configured(*given)
                output.warnings(warnings)
            objects = install_objects(**options)
            advice = (
                "# LeaderWorkerSet's own CRD lacks spec.networkTopology. To add it:",
                "#   moorage install --lws-patch > patch.json",
                f"#   kubectl patch crd {LWS_CRD} --type json --patch-file patch.json",
            )
            output.report(map(Line, advice))
            print_yaml([*admission_policies(options.get("scheduler_name", "moorage")), *objects])
    return ExitStatus.OK
