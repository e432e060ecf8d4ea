package benchmark;

import javax.sql.DataSource;

import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.step.builder.ChunkOrientedStepBuilder;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.ItemReader;
import org.springframework.batch.infrastructure.item.ItemWriter;
import org.springframework.batch.infrastructure.item.database.builder.JdbcBatchItemWriterBuilder;
import org.springframework.batch.infrastructure.item.database.builder.JdbcCursorItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.FlatFileParseException;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemWriterBuilder;
import org.springframework.batch.infrastructure.item.file.transform.DelimitedLineTokenizer;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.core.io.FileSystemResource;
import org.springframework.dao.DataIntegrityViolationException;
import org.springframework.transaction.PlatformTransactionManager;

/**
 * The jobs that compare.py runs beside batchadmin's. Their settings are properties, not job parameters, because a
 * step-scoped reader would cost a proxy call for each record.
 */
@SpringBootApplication(proxyBeanMethods = false)
public class CustomerJobs {

    private static final String INSERT =
            "INSERT INTO examples_customer (" + Customer.COLUMNS + ") VALUES (?, ?, ?, ?, ?, ?, ?, ?)";

    private static final String UPSERT = INSERT + """
             ON CONFLICT (id) DO UPDATE SET first_name = EXCLUDED.first_name, last_name = EXCLUDED.last_name,
            email = EXCLUDED.email, gender = EXCLUDED.gender, contact_no = EXCLUDED.contact_no,
            country = EXCLUDED.country, dob = EXCLUDED.dob""";

    private final JobRepository repository;
    private final PlatformTransactionManager transactions;
    private final DataSource database;
    private final FileSystemResource file;
    private final int chunkSize;
    private final String country;

    CustomerJobs(JobRepository repository, PlatformTransactionManager transactions, DataSource database,
            @Value("${customers.file}") String file, @Value("${customers.chunk-size}") int chunkSize,
            @Value("${customers.country:}") String country) {
        this.repository = repository;
        this.transactions = transactions;
        this.database = database;
        this.file = new FileSystemResource(file);
        this.chunkSize = chunkSize;
        this.country = country;
    }

    public static void main(String[] arguments) {
        System.exit(SpringApplication.exit(SpringApplication.run(CustomerJobs.class, arguments)));
    }

    /** Not fault-tolerant, so that a clean file is loaded in the quickest way. */
    @Bean
    Job load() {
        return job("load", step(fileReader(), tableWriter(INSERT)));
    }

    @Bean
    Job loadSkipping() {
        return job("loadSkipping", step(fileReader(), tableWriter(INSERT))
                .faultTolerant()
                .skip(DataIntegrityViolationException.class, FlatFileParseException.class)
                .skipLimit(Integer.MAX_VALUE)
                .skipListener(new SkipStore(database, transactions)));
    }

    @Bean
    Job upsert() {
        return job("upsert", step(fileReader(), tableWriter(UPSERT)));
    }

    @Bean
    Job export() {
        return job("export", step(tableReader(), fileWriter()));
    }

    private Job job(String name, ChunkOrientedStepBuilder<Customer, Customer> step) {
        return new JobBuilder(name, repository).start(step.build()).build();
    }

    private ChunkOrientedStepBuilder<Customer, Customer> step(ItemReader<Customer> reader, ItemWriter<Customer> writer) {
        return new StepBuilder("customers", repository)
                .<Customer, Customer>chunk(chunkSize)
                .transactionManager(transactions)
                .reader(reader)
                .processor(this::inCountry)
                .writer(writer);
    }

    private Customer inCountry(Customer customer) {
        return country.isEmpty() || customer.country().equalsIgnoreCase(country) ? customer : null;
    }

    private ItemReader<Customer> fileReader() {
        return new FlatFileItemReaderBuilder<Customer>()
                .name("file")
                .resource(file)
                .linesToSkip(1)
                .lineTokenizer(new DelimitedLineTokenizer())
                .fieldSetMapper(Customer::fromFields)
                .build();
    }

    private ItemReader<Customer> tableReader() {
        return new JdbcCursorItemReaderBuilder<Customer>()
                .name("table")
                .dataSource(database)
                .sql("SELECT " + Customer.COLUMNS + " FROM examples_customer ORDER BY id")
                .connectionAutoCommit(false) // Otherwise the driver ignores the fetch size, and reads the whole table.
                .fetchSize(chunkSize)
                .verifyCursorPosition(false)
                .rowMapper(Customer::fromRow)
                .build();
    }

    private ItemWriter<Customer> tableWriter(String statement) {
        return new JdbcBatchItemWriterBuilder<Customer>()
                .dataSource(database)
                .sql(statement)
                .itemPreparedStatementSetter(Customer::bind)
                .build();
    }

    /** By default it does not sync the file at each chunk, which batchadmin does. */
    private ItemWriter<Customer> fileWriter() {
        return new FlatFileItemWriterBuilder<Customer>()
                .name("file")
                .resource(file)
                .headerCallback(output -> output.write(Customer.COLUMNS))
                .lineAggregator(Customer::toLine)
                .lineSeparator("\n")
                .build();
    }
}
