AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Protects each photo uploaded to one bucket, and writes it to another.

Parameters:
  IntakeBucketName:
    Type: String
    Description: A new, private bucket that uploads go to.
  Secret:
    Type: String
    NoEcho: true
    MinLength: 32
    Description: Keys the seal on outputs. Use the same one in your web adapters.
  FollowDeletes:
    Type: String
    AllowedValues: ["true", "false"]
    Description: >-
      Whether deleting an upload takes its outputs down. Choose false if your site empties the
      intake bucket itself, or it will lose its photos.
  Sizes:
    Type: String
    Default: ""
    Description: The sizes to write, such as 320,1080,200x200:crop:webp. Empty is the full size.
  MemorySize:
    Type: Number
    Default: 3008
    MinValue: 1024
    MaxValue: 10240
    Description: >-
      In MB. A new account's quota is 3008. The largest photos that the default limits accept need
      4608, and go to the dead-letter queue with less.

Resources:
  Intake:
    Type: AWS::S3::Bucket
    DependsOn: UploadsPolicy
    Properties:
      BucketName: !Ref IntakeBucketName
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      NotificationConfiguration:
        QueueConfigurations:
          - Event: s3:ObjectCreated:*
            Queue: !GetAtt Uploads.Arn
          - Event: s3:ObjectRemoved:*
            Queue: !GetAtt Uploads.Arn

  Output:
    Type: AWS::S3::Bucket

  Uploads:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 1800 # six times the function's timeout
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 5

  UploadsPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Uploads]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: s3.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt Uploads.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !Sub arn:${AWS::Partition}:s3:::${IntakeBucketName}
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  Outcomes:
    Type: AWS::SQS::Queue

  Protect:
    Type: AWS::Serverless::Function
    Metadata:
      DockerContext: ../..
      Dockerfile: integrations/aws_lambda/Dockerfile
    Properties:
      PackageType: Image
      Architectures: [x86_64]
      MemorySize: !Ref MemorySize
      Timeout: 300
      Role: !GetAtt ProtectRole.Arn
      LoggingConfig:
        LogGroup: !Ref Logs
      Environment:
        Variables:
          ATFS_OUTPUT: !Sub s3://${Output}/
          ATFS_SECRET: !Ref Secret
          ATFS_FOLLOW_DELETES: !Ref FollowDeletes
          ATFS_SIZES: !Ref Sizes
          ATFS_REPORT_BATCH_ITEM_FAILURES: "true"
          ATFS_CACHE: /tmp/atfs
          ATFS_OUTCOME_QUEUE: !Ref Outcomes
          ORT_DISABLE_TELEMETRY: "1"
      Events:
        Uploads:
          Type: SQS
          Properties:
            Queue: !GetAtt Uploads.Arn
            BatchSize: 5
            # ATFS_REPORT_BATCH_ITEM_FAILURES depends on this.
            FunctionResponseTypes: [ReportBatchItemFailures]

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  ProtectRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: lambda.amazonaws.com }
            Action: sts:AssumeRole
      Policies:
        - PolicyName: protect
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:GetObjectTagging]
                Resource: !Sub arn:${AWS::Partition}:s3:::${IntakeBucketName}/*
              # Delete takes down the outputs of a deleted or replaced upload.
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:PutObjectTagging, s3:DeleteObject]
                Resource: !Sub ${Output.Arn}/*
              # Without this, a missing key looks like a denial.
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${IntakeBucketName}
                  - !GetAtt Output.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt Uploads.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt Outcomes.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn

Outputs:
  OutputBucket:
    Value: !Ref Output
  OutcomeQueue:
    Value: !Ref Outcomes
  DeadLetterQueue:
    Value: !Ref DeadLetters
