_target_: qtorch.tasks.shadows.cube_root.CubeRootShadow
modulus: ${facts.modulus}
