"""Starts moto, and makes it keep names unique as AWS does.

A killed manager's request can still be on its way when the next manager sends the same one.
"""

import threading
from collections.abc import Callable
from typing import Any

from moto.ec2.models import EC2Backend
from moto.elbv2.exceptions import DuplicateLoadBalancerName
from moto.elbv2.models import ELBv2Backend
from moto.server import main

CREATING = threading.Lock()
create_balancer = ELBv2Backend.create_load_balancer


def create_unique_balancer(backend: ELBv2Backend, name: str, **settings: Any) -> Any:
    """moto's own check compares ARNs, which are random."""
    if any(balancer.name == name for balancer in backend.load_balancers.values()):
        raise DuplicateLoadBalancerName()
    return create_balancer(backend, name=name, **settings)


def one_at_a_time(create: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*arguments: Any, **settings: Any) -> Any:
        with CREATING:
            return create(*arguments, **settings)

    return locked


ELBv2Backend.create_load_balancer = one_at_a_time(create_unique_balancer)
ELBv2Backend.create_target_group = one_at_a_time(ELBv2Backend.create_target_group)
EC2Backend.create_security_group = one_at_a_time(EC2Backend.create_security_group)
main()
