version: v2
modules:
  - path: protos
lint:
  use: [STANDARD]
  # Google's API conventions have a call return its resource.
  except: [RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [FILE]
