from vagen_jax.cli import main

raise SystemExit(main())
