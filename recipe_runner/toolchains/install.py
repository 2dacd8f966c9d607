def install(toolchain, stop, announce):
    raise NotImplementedError
