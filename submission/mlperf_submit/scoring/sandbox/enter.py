"""The sandbox's first program: `enter.py USER BYTES PROCESSES COMMAND...`"""

import os
import resource
import sys

if __name__ == "__main__":
    user, memory, processes = map(int, sys.argv[1:4])
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for limit, most in (
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_NPROC, processes),
        (resource.RLIMIT_CORE, 0),
    ):
        allowed = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if allowed < 0 else min(most, allowed),) * 2)
    os.execv(sys.argv[4], sys.argv[4:])
