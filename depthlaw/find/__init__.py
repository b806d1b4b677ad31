"""`depthlaw find`. `job` carries one out, and uses the other modules in this order.

1. `recipe` and `candidates` say how the runs train, and which grids and depths may be tried.
   `budget` says how wide they may be.
2. `plan` or `frozen_plan` sizes the runs for the time.
3. `search` proposes short runs, where `allocation` says that they could change the choice.
4. `pacing` ends the final run on time.
5. `handover` scores it, and leaves its model in the folder.
"""
